-- A row stands here while a worker has a model summarise the thread.
CREATE TABLE memory_leases (
    thread BIGINT PRIMARY KEY,
    holder BIGINT NOT NULL,
    -- Milliseconds since 1970. The holder keeps moving it on for as long as it lives.
    expires_at BIGINT NOT NULL
);
