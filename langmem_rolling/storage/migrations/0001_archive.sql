-- A scope is what one recall may see: all of a user's threads, or one thread that has no owner.
-- Every table below `threads` leads its keys with the scope, so it can be sharded by user.
CREATE TABLE memory_scopes (
    id {id},
    user_id TEXT UNIQUE,
    -- Rises whenever a message leaves the scope's recall, so that caches know they are stale.
    epoch BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE memory_threads (
    id {id},
    name TEXT NOT NULL,
    -- Empty for the conversation itself, else the checkpoint namespace of a sub-agent.
    chain TEXT NOT NULL,
    scope BIGINT NOT NULL,
    -- The current branch: its last message, and its count of messages.
    head BIGINT,
    length BIGINT NOT NULL DEFAULT 0,
    -- Where the latest list that shared nothing with the thread began.
    opened_at BIGINT NOT NULL DEFAULT 0,
    -- The newest message that came in a list, and not by `add`.
    listed BIGINT,
    -- Rises whenever the branch changes other than by growing.
    epoch BIGINT NOT NULL DEFAULT 0,
    UNIQUE (name, chain)
);
CREATE INDEX memory_threads_by_scope ON memory_threads (scope);

CREATE TABLE memory_messages (
    id {scoped_id},
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    parent BIGINT,
    position BIGINT NOT NULL,
    id_hash BIGINT,
    digest BIGINT NOT NULL,
    -- 1: on the current branch. 0: on another. -1: on none, as the old text of a revision is.
    active INTEGER NOT NULL,
    -- 1: erased. 2: erased with its thread. Only the hashes stay, to refuse it if it comes back.
    erased INTEGER NOT NULL DEFAULT 0,
    pinned INTEGER NOT NULL,
    role TEXT NOT NULL,
    speaker TEXT,
    created_at BIGINT NOT NULL,
    utc_offset INTEGER NOT NULL,
    mentioned_at BIGINT NOT NULL,
    mentions INTEGER NOT NULL DEFAULT 0,
    body {blob}
    {scoped_key}
);
CREATE INDEX memory_messages_by_position ON memory_messages (scope, thread, active, position);
CREATE INDEX memory_messages_by_id ON memory_messages (scope, thread, id_hash);
CREATE INDEX memory_messages_by_digest ON memory_messages (scope, thread, digest);
CREATE INDEX memory_messages_pinned ON memory_messages (scope, thread, pinned, active, position)
    WHERE pinned = 1;

CREATE TABLE memory_summaries (
    id {scoped_id},
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    -- The stretch from position `start` up to `stop`. Its last message fixes the branch.
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    last_message BIGINT NOT NULL,
    -- 0: written from messages. Above that: merged from summaries of lower levels.
    level INTEGER NOT NULL,
    extractive INTEGER NOT NULL,
    -- How often a working model has failed to replace this extractive summary.
    attempts INTEGER NOT NULL DEFAULT 0,
    -- Whether it is among those that tile the current branch, and so in the window.
    shown INTEGER NOT NULL,
    created_at BIGINT NOT NULL,
    -- The window's size around the compaction that wrote it, where that is known.
    tokens_before BIGINT,
    tokens_after BIGINT,
    -- NULL once a message in the stretch was revised or erased, until it is redone.
    text TEXT
    {scoped_key}
);
CREATE INDEX memory_summaries_shown ON memory_summaries (scope, thread, shown, start);

-- A row stands here from an erasure's commit until the files are scrubbed.
CREATE TABLE memory_scrubs (id {id}, created_at BIGINT NOT NULL);
