-- The OpenAI vector stores that this database has uploaded to.
CREATE TABLE memory_stores (
    id TEXT PRIMARY KEY,
    name TEXT UNIQUE,
    -- Random. It sets our files apart from those of another database in the same store.
    tag TEXT NOT NULL
);

-- One file in a vector store: the stretch of a thread from `start` up to `stop`. No text.
CREATE TABLE memory_uploads (
    id {scoped_id},
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    store TEXT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    -- Random, and stored before the upload, so that the file can be found after a crash.
    filename TEXT NOT NULL,
    file_id TEXT,
    -- 0: reserved. 1: attached. 2: retracted, and to be deleted. 3: deleted.
    state INTEGER NOT NULL,
    -- 1 while a copy whose id we never learnt may exist.
    in_doubt INTEGER NOT NULL,
    created_at BIGINT NOT NULL
    {scoped_key}
);
CREATE INDEX memory_uploads_by_thread ON memory_uploads (thread, state);
CREATE INDEX memory_uploads_by_scope ON memory_uploads (scope, state, file_id);
CREATE INDEX memory_uploads_by_state ON memory_uploads (state, in_doubt);
