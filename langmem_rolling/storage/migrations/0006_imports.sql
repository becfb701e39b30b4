-- Where the latest import left each thread. If the head has moved on, people have talked since.
CREATE TABLE memory_imports (
    thread BIGINT PRIMARY KEY,
    head BIGINT NOT NULL,
    -- How many messages were imported before anyone talked in it.
    length BIGINT NOT NULL
);
