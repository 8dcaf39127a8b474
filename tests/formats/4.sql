-- A journal of format 4. Every later release must open it whole.
BEGIN TRANSACTION;
CREATE TABLE attempts (
    session INTEGER NOT NULL, turn TEXT NOT NULL, thread TEXT NOT NULL, id TEXT NOT NULL,
    PRIMARY KEY (session, turn, thread, id)) WITHOUT ROWID;
INSERT INTO "attempts" VALUES(1,'t1','01a2e174-e5b8-75a1-b312-0d66eba9a3a7','01a2e174-e5c9-7c01-b9af-a9f2cae5db48');
CREATE TABLE chains (session INTEGER PRIMARY KEY, last INTEGER NOT NULL, seq INTEGER NOT NULL, first INTEGER NOT NULL DEFAULT 0);
CREATE TABLE events (
    session INTEGER NOT NULL, seq INTEGER NOT NULL, event TEXT NOT NULL, pieces INTEGER NOT NULL DEFAULT 0, run TEXT NOT NULL DEFAULT '', UNIQUE (session, seq));
INSERT INTO "events" VALUES(1,1,'{"seq":1,"session":"kept","time":"2027-01-04T16:07:44.258Z","type":"turn.queued","turn":"t1"}',0,'');
INSERT INTO "events" VALUES(1,2,'{"seq":2,"session":"kept","time":"2027-01-04T16:07:44.259Z","type":"turn.started","turn":"t1"}',0,'');
INSERT INTO "events" VALUES(1,4,'{"seq":4,"session":"kept","time":"2027-01-04T16:07:44.350Z","type":"step.finished","turn":"t1","usage":{"input_tokens":100,"cached_input_tokens":40,"output_tokens":10,"reasoning_tokens":3}}',1,'{"seq":3,"session":"kept","time":"2027-01-04T16:07:44.349Z","type":"text.delta","turn":"t1","id":"msg_1_1","text":"Scripted answer 1 to: hello"}
');
INSERT INTO "events" VALUES(1,5,'{"seq":5,"session":"kept","time":"2027-01-04T16:07:44.350Z","type":"turn.finished","turn":"t1","status":"completed","text":"Scripted answer 1 to: hello","output":null,"usage":{"input_tokens":100,"cached_input_tokens":40,"output_tokens":10,"reasoning_tokens":3},"error":null}',0,'');
CREATE TABLE history (session INTEGER NOT NULL, turn TEXT NOT NULL, item TEXT NOT NULL);
INSERT INTO "history" VALUES(1,'t1','{"type":"message","id":"msg_01a2e174-e5d2-7e52-9473-2967305086d2","role":"user","content":[{"type":"input_text","text":"hello"}],"internal_chat_message_metadata_passthrough":{"turn_id":"01a2e174-e5c9-7c01-b9af-a9f2cae5db48","create_time":1799078864.338587,"content_item_kinds":["user.text"],"content_item_metadata":[{"provenance":{"type":"user"}}]}}');
INSERT INTO "history" VALUES(1,'t1','{"type":"message","id":"msg_1_1","role":"assistant","content":[{"type":"output_text","text":"Scripted answer 1 to: hello"}],"internal_chat_message_metadata_passthrough":{"turn_id":"01a2e174-e5c9-7c01-b9af-a9f2cae5db48","content_item_kinds":["unknown"]}}');
CREATE TABLE inputs (
    session INTEGER NOT NULL, id TEXT NOT NULL, turn TEXT NOT NULL, status TEXT, input TEXT NOT NULL,
    UNIQUE (session, id));
CREATE TABLE messages (session INTEGER NOT NULL, message TEXT NOT NULL);
CREATE TABLE pieces (key INTEGER PRIMARY KEY, earlier INTEGER NOT NULL, event TEXT NOT NULL);
INSERT INTO "pieces" VALUES(1,0,'{"seq":3,"session":"kept","time":"2027-01-04T16:07:44.349Z","type":"text.delta","turn":"t1","id":"msg_1_1","text":"Scripted answer 1 to: hello"}');
CREATE TABLE prompts (
    session INTEGER NOT NULL, turn TEXT NOT NULL, prompt TEXT NOT NULL, UNIQUE (session, turn));
INSERT INTO "prompts" VALUES(1,'t1','{"input":[{"type":"text","text":"hello"}],"output_schema":null}');
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL DEFAULT (unixepoch()),
    updated INTEGER NOT NULL DEFAULT (unixepoch()),
    owner TEXT NOT NULL DEFAULT '',
    doorbell TEXT NOT NULL DEFAULT '',
    cancel_asked INTEGER NOT NULL DEFAULT 0,
    cancel_failure TEXT NOT NULL DEFAULT '',
    issuer TEXT NOT NULL DEFAULT '',
    settings TEXT NOT NULL);
INSERT INTO "sessions" VALUES(1,'kept',1799078864,1799078864,'','78a0cde36be550b8',0,'','47599d28566ca1ec578c707ec026a757','{"settings":{"cwd":"/","sandbox":"read-only","history":"journal"},"unstored":[]}');
CREATE TABLE spending (
    session INTEGER NOT NULL, account TEXT NOT NULL, tokens INTEGER NOT NULL, steps INTEGER NOT NULL,
    milliseconds INTEGER NOT NULL, nanos INTEGER NOT NULL, PRIMARY KEY (session, account)) WITHOUT ROWID;
INSERT INTO "spending" VALUES(1,'session',110,1,91,0);
CREATE TABLE threads (
    session INTEGER NOT NULL, id TEXT NOT NULL, home TEXT NOT NULL, rollout TEXT NOT NULL,
    shape TEXT NOT NULL, live INTEGER NOT NULL, PRIMARY KEY (session, id)) WITHOUT ROWID;
CREATE TABLE turns (
    session INTEGER NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL,
    started INTEGER NOT NULL DEFAULT 0, cancelled INTEGER NOT NULL DEFAULT 0, status TEXT,
    PRIMARY KEY (session, id)) WITHOUT ROWID;
INSERT INTO "turns" VALUES(1,'t1',1,2,0,'completed');
CREATE INDEX history_by_turn ON history (session, turn);
CREATE INDEX messages_by_session ON messages (session);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',1);
COMMIT;
PRAGMA user_version = 4;
