-- A journal of format 1. Every later release must open it whole.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL DEFAULT (unixepoch()),
    settings TEXT NOT NULL,
    thread TEXT NOT NULL DEFAULT '',
    instructions TEXT NOT NULL DEFAULT '');
INSERT INTO sessions VALUES(1,'kept',1798922515,'{"settings":{"cwd":"/","sandbox":"read-only","history":"journal"},"unstored":[]}','','');
CREATE TABLE turns (
    session INTEGER NOT NULL, id TEXT NOT NULL, status TEXT, prompt TEXT NOT NULL,
    UNIQUE (session, id));
INSERT INTO turns VALUES(1,'t1','completed','{"input":[{"type":"text","text":"hello"}],"output_schema":null}');
CREATE TABLE events (
    session INTEGER NOT NULL, seq INTEGER NOT NULL, event TEXT NOT NULL,
    UNIQUE (session, seq));
INSERT INTO events VALUES(1,1,'{"seq":1,"session":"kept","time":"2027-01-02T20:41:55.282Z","type":"turn.queued","turn":"t1"}');
INSERT INTO events VALUES(1,2,'{"seq":2,"session":"kept","time":"2027-01-02T20:41:55.284Z","type":"turn.started","turn":"t1"}');
INSERT INTO events VALUES(1,3,'{"seq":3,"session":"kept","time":"2027-01-02T20:41:55.419Z","type":"text.delta","turn":"t1","id":"msg_1_1","text":"Scripted answer 1 to: hello"}');
INSERT INTO events VALUES(1,4,'{"seq":4,"session":"kept","time":"2027-01-02T20:41:55.419Z","type":"step.finished","turn":"t1","usage":{"input_tokens":100,"cached_input_tokens":40,"output_tokens":10,"reasoning_tokens":3}}');
INSERT INTO events VALUES(1,5,'{"seq":5,"session":"kept","time":"2027-01-02T20:41:55.419Z","type":"turn.finished","turn":"t1","status":"completed","text":"Scripted answer 1 to: hello","output":null,"usage":{"input_tokens":100,"cached_input_tokens":40,"output_tokens":10,"reasoning_tokens":3},"error":null}');
CREATE TABLE history (session INTEGER NOT NULL, item TEXT NOT NULL);
INSERT INTO history VALUES(1,'{"type":"message","id":"msg_01a2d823-33ce-78c1-9fba-262d1008f63c","role":"user","content":[{"type":"input_text","text":"hello"}],"internal_chat_message_metadata_passthrough":{"turn_id":"01a2d823-33c0-7ff1-bea4-f944d8a488b0","create_time":1798922515.4067929,"content_item_kinds":["user.text"],"content_item_metadata":[{"provenance":{"type":"user"}}]}}');
INSERT INTO history VALUES(1,'{"type":"message","id":"msg_1_1","role":"assistant","content":[{"type":"output_text","text":"Scripted answer 1 to: hello"}],"internal_chat_message_metadata_passthrough":{"turn_id":"01a2d823-33c0-7ff1-bea4-f944d8a488b0","content_item_kinds":["unknown"]}}');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('sessions',1);
CREATE INDEX history_by_session ON history (session);
COMMIT;
PRAGMA user_version = 1;
