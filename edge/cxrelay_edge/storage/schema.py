"""The outbox's tables, as the migrations that make them.

files     each name that has been read, and what its result file should say
exams     each arrival of a film, with its patient and time
cases     each distinct film: its state, its results and its pictures
follow_ups  each case's date, news that needs attention, and the steps that the clinic took
replicas  what else the cloud and the device must agree on, to rebuild each other
former_keys  the keys that films had before the outbox was lost
messages  what is still to be sent
device    the secret behind case keys, and the clock
"""

# The file's `user_version` counts the steps that it has had. A new format appends one.
MIGRATIONS = (
    """
    CREATE TABLE device (secret BLOB NOT NULL, age REAL NOT NULL, date REAL NOT NULL);

    -- What each name now holds, and what its result file should say.
    CREATE TABLE files (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name BLOB NOT NULL UNIQUE,
        signature TEXT,  -- NULL for an image that came by DICOM
        key TEXT,
        result TEXT,
        written INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX files_by_key ON files (key);
    CREATE INDEX files_to_write ON files (id) WHERE result IS NOT NULL AND NOT written;

    -- Who came, and when. A visit outlives its file's name, which the next film may reuse.
    CREATE TABLE visits (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name BLOB NOT NULL,
        identity TEXT NOT NULL,
        age REAL NOT NULL,
        date REAL NOT NULL,
        key TEXT,
        result TEXT,
        reported INTEGER,  -- NULL where no report is wanted
        judged REAL  -- when a clinician's verdict came
    );
    CREATE INDEX visits_by_key ON visits (key);
    CREATE INDEX visits_by_name ON visits (name);
    CREATE INDEX visits_by_age ON visits (age);
    CREATE INDEX visits_to_report ON visits (id) WHERE result IS NOT NULL AND reported = 0;

    CREATE TABLE studies (
        key TEXT PRIMARY KEY,
        stem BLOB NOT NULL,
        age REAL NOT NULL,  -- when it arrived, and later when it was answered
        provisional TEXT NOT NULL,
        shown INTEGER NOT NULL DEFAULT 0,  -- whether the clinic was given the provisional result
        result TEXT,
        notice INTEGER NOT NULL DEFAULT 0,  -- the number of the cloud's last
        heat_map TEXT,
        picture BLOB,
        sharp BLOB
    );
    CREATE INDEX studies_unshown ON studies (age) WHERE result IS NULL AND NOT shown;

    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL,
        lane INTEGER NOT NULL,
        urgency INTEGER NOT NULL DEFAULT 0,
        piece INTEGER,
        payload BLOB NOT NULL
    );
    CREATE INDEX messages_by_key ON messages (key);
    CREATE INDEX messages_in_order ON messages (lane, urgency DESC, id);
    """,
    """
    ALTER TABLE visits RENAME TO exams;
    ALTER TABLE exams RENAME COLUMN judged TO reviewed;
    ALTER TABLE studies RENAME TO cases;

    -- Names may show on the pictures of format 1, so they are withheld (see `Pictures`).
    UPDATE cases SET sharp = NULL;
    DELETE FROM messages WHERE piece IS NOT NULL
        AND id NOT IN (SELECT min(id) FROM messages GROUP BY key, lane);
    UPDATE messages SET piece = 0, payload = withheld(key) WHERE piece IS NOT NULL;

    ALTER TABLE cases ADD COLUMN state TEXT NOT NULL DEFAULT 'answered';  -- see states.py
    UPDATE cases SET state = 'reviewed' WHERE json_extract(result, '$.verdict') IS NOT NULL;
    UPDATE cases SET state = iif(
        key IN (SELECT key FROM messages WHERE lane = 3),
        iif(shown, 'held_provisional', 'held'),
        iif(shown, 'provisional', 'waiting')
    ) WHERE result IS NULL;
    DROP INDEX studies_unshown;
    ALTER TABLE cases DROP COLUMN shown;
    CREATE INDEX cases_by_state ON cases (state, age);

    -- The model's result, once `result` has become the standing that notices made of it.
    ALTER TABLE cases ADD COLUMN model_result TEXT;
    UPDATE cases SET model_result = json_set(
        json_remove(result, '$.verdict'),
        '$.headline', json_extract(result, '$.verdict.model_headline')
    ) WHERE state = 'reviewed';

    ALTER TABLE device ADD COLUMN resumed REAL;  -- see database.py
    ALTER TABLE exams ADD COLUMN lag REAL NOT NULL DEFAULT 0;  -- from the film's taking to `age`
    ALTER TABLE exams ADD COLUMN is_name_only INTEGER NOT NULL DEFAULT 0;  -- its film is erased

    ALTER TABLE cases ADD COLUMN film TEXT;  -- see corrections.py. Empty if it is not known
    UPDATE cases SET film = '' WHERE key IN (SELECT key FROM exams WHERE identity != '{}');
    CREATE INDEX cases_by_film ON cases (film);
    ALTER TABLE exams ADD COLUMN beginning TEXT;  -- of a file that may have been incomplete

    ALTER TABLE cases ADD COLUMN features BLOB;  -- once answered, for a cloud that is restored
    CREATE INDEX cases_with_features ON cases (age) WHERE features IS NOT NULL;
    CREATE TABLE replicas (
        key TEXT PRIMARY KEY,
        replica TEXT NOT NULL,
        is_lost INTEGER NOT NULL  -- the cloud lacks the case, and the device cannot rebuild it
    );
    CREATE TABLE former_keys (
        name BLOB PRIMARY KEY,  -- hashed
        key TEXT NOT NULL,
        features_sha256 TEXT,
        bundle TEXT,
        written INTEGER NOT NULL  -- its result file, in nanoseconds
    );

    CREATE TABLE follow_ups (
        key TEXT PRIMARY KEY,
        taken_on TEXT,
        steps TEXT NOT NULL DEFAULT '[]',
        alerts INTEGER NOT NULL DEFAULT 0,
        acknowledged INTEGER NOT NULL DEFAULT 0,
        edition INTEGER NOT NULL DEFAULT 0,
        is_unsent INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX follow_ups_to_send ON follow_ups (edition) WHERE is_unsent;
    CREATE INDEX follow_ups_to_see ON follow_ups (edition) WHERE alerts > acknowledged;
    INSERT INTO follow_ups (key, taken_on) SELECT key, (
        SELECT date(min(date), 'unixepoch', 'localtime') FROM exams WHERE key = cases.key
    ) FROM cases;
    """,
)
