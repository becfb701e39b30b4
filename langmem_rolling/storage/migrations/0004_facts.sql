CREATE TABLE memory_facts (
    id {scoped_id},
    scope BIGINT NOT NULL,
    text TEXT NOT NULL,
    -- A hash of the text that ignores case and punctuation.
    digest BIGINT NOT NULL,
    -- 0: extracted. 1: stated by the application. 2: stated by the agent, during a turn.
    stated INTEGER NOT NULL,
    -- Whether it has a source on a current branch, or needs none.
    supported INTEGER NOT NULL,
    -- Whether it is supported, and nothing supported supersedes it.
    is_current INTEGER NOT NULL,
    valid_from BIGINT NOT NULL,
    mentioned_at BIGINT NOT NULL,
    mentions INTEGER NOT NULL
    {scoped_key}
);
CREATE INDEX memory_facts_by_digest ON memory_facts (scope, digest);
CREATE INDEX memory_facts_by_mention ON memory_facts (scope, is_current, stated, mentioned_at);

CREATE TABLE memory_fact_sources (
    scope BIGINT NOT NULL,
    fact BIGINT NOT NULL,
    message BIGINT NOT NULL,
    PRIMARY KEY (scope, fact, message)
) {clustered};
CREATE INDEX memory_fact_sources_by_message ON memory_fact_sources (scope, message);

CREATE TABLE memory_fact_successions (
    scope BIGINT NOT NULL,
    earlier BIGINT NOT NULL,
    later BIGINT NOT NULL,
    PRIMARY KEY (scope, earlier, later)
) {clustered};
CREATE INDEX memory_fact_successions_back ON memory_fact_successions (scope, later);

CREATE TABLE memory_fact_terms (
    scope BIGINT NOT NULL,
    term BIGINT NOT NULL,
    fact BIGINT NOT NULL,
    PRIMARY KEY (scope, term, fact)
) {clustered};

-- The facts that stand in a thread's window, held still so that its prefix stays put.
CREATE TABLE memory_standing (
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    -- A JSON list of ids, or NULL when they are to be chosen again.
    facts TEXT,
    PRIMARY KEY (scope, thread)
) {clustered};

-- 1: not yet read for facts. 0: read. -1: never to be read again, as its fact was forgotten.
ALTER TABLE memory_messages ADD COLUMN unread INTEGER NOT NULL DEFAULT 1;
CREATE INDEX memory_messages_unread ON memory_messages (scope, unread, role, active, created_at)
    WHERE unread = 1 AND role = 'user' AND active = 1 AND erased = 0;
