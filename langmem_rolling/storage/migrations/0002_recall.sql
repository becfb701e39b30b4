-- One row for each message that can be recalled. Like the tables below, it holds no text.
CREATE TABLE memory_entries (
    scope BIGINT NOT NULL,
    -- The thread and the position in one number, so that neighbours are one apart.
    place BIGINT NOT NULL,
    message BIGINT NOT NULL,
    -- Its postings are in the segment whose range holds this number.
    batch BIGINT NOT NULL,
    length INTEGER NOT NULL,
    speaker BIGINT NOT NULL,
    traits INTEGER NOT NULL,
    created_at BIGINT NOT NULL,
    -- The embedder whose vectors it has, as a hash of its name and its dimensions.
    -- 0 if it has none.
    embedder BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (scope, place)
) {clustered};
CREATE INDEX memory_entries_by_time ON memory_entries (scope, created_at);
CREATE INDEX memory_entries_by_embedder ON memory_entries (scope, embedder, place);

-- The hashed first names of those who speak in a scope.
CREATE TABLE memory_speakers (
    scope BIGINT NOT NULL,
    speaker BIGINT NOT NULL,
    PRIMARY KEY (scope, speaker)
) {clustered};

-- The keyword index. A segment holds the postings of the batches from `start` up to `stop`,
-- sorted by hashed term and cut into blocks.
CREATE TABLE memory_segments (
    scope BIGINT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    postings BIGINT NOT NULL,
    entries BIGINT NOT NULL,
    length BIGINT NOT NULL,
    -- The first and the last term of each block.
    bounds {blob} NOT NULL,
    PRIMARY KEY (scope, start)
);

CREATE TABLE memory_blocks (
    scope BIGINT NOT NULL,
    -- The segment's start and the block's number in one.
    block BIGINT NOT NULL,
    postings {blob} NOT NULL,
    PRIMARY KEY (scope, block)
);

-- SQLite's vectors. PostgreSQL keeps its own in a table that needs the pgvector extension.
CREATE TABLE memory_vectors (
    id {scoped_id},
    scope BIGINT NOT NULL,
    place BIGINT NOT NULL,
    embedder TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    vector {blob} NOT NULL
    {scoped_key}
);
CREATE INDEX memory_vectors_by_place ON memory_vectors (scope, place);
CREATE INDEX memory_vectors_by_embedder ON memory_vectors (scope, embedder, id);
