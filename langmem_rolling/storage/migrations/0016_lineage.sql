-- What each message and fact has gone into. A source is twice its row id, plus 1 if it is a fact.
CREATE TABLE memory_lineage (
    source BIGINT NOT NULL,
    -- The thread whose model was given it, or 0 if `made` is a fact.
    thread BIGINT NOT NULL,
    -- The tool result that quotes it, or the fact that took words from it, or 0 for a window.
    made BIGINT NOT NULL,
    -- The thread's head at the time. Only later messages can repeat the source.
    since BIGINT NOT NULL,
    -- The source's scope if that is a shared id's, or else 0.
    shared BIGINT NOT NULL,
    PRIMARY KEY (source, thread, made)
) {clustered};
CREATE INDEX memory_lineage_shared ON memory_lineage (shared, thread) WHERE shared > 0;
CREATE INDEX memory_readers_by_reader ON memory_readers (reader, scope);
-- A withheld message stays in its thread, and the memory makes nothing of it.
CREATE INDEX memory_messages_withheld ON memory_messages (scope, thread, unread) WHERE unread = -2;
-- Those of its words for which it is withheld, if not all, as JSON.
ALTER TABLE memory_messages ADD COLUMN withheld_for TEXT;

-- From 1 to 3, and whether it is expected to stay true for years.
ALTER TABLE memory_facts ADD COLUMN importance INTEGER NOT NULL DEFAULT 2;
ALTER TABLE memory_facts ADD COLUMN lasting INTEGER NOT NULL DEFAULT 0;
ALTER TABLE memory_facts ADD COLUMN expires_at BIGINT;
-- The field of the profile whose value it is.
ALTER TABLE memory_facts ADD COLUMN field TEXT;
-- A fact that can't be true along with it, though the user spoke of no change.
ALTER TABLE memory_facts ADD COLUMN contradicts BIGINT;
-- The thread whose diary entry it is.
ALTER TABLE memory_facts ADD COLUMN diary_of BIGINT;
CREATE INDEX memory_facts_by_importance ON memory_facts (scope, is_current, importance, lasting);
CREATE INDEX memory_facts_diary ON memory_facts (scope, diary_of) WHERE diary_of IS NOT NULL;
-- The head of the user's latest other thread when the facts were chosen.
ALTER TABLE memory_standing ADD COLUMN beside BIGINT
