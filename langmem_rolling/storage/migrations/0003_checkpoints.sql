-- LangGraph's own saver creates and keeps the checkpoints' tables. These hold what they refer to.
CREATE TABLE memory_checkpoint_threads (
    id {id},
    name TEXT NOT NULL UNIQUE,
    erasures BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE memory_checkpoint_parts (
    thread BIGINT NOT NULL,
    -- A hash of the body as it was first written.
    hash BIGINT NOT NULL,
    -- 0: a message. 1: one with no id. 2: our facts and summaries. 3: a list of other parts.
    -- 4: erased. It stays so that a run which still holds the text can't write it back.
    kind INTEGER NOT NULL,
    body {blob},
    PRIMARY KEY (thread, hash)
);
