-- Each row is one request. A column that is null sets no header.
CREATE TABLE outbox (
    id          uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    target      text NOT NULL,
    delay_id    text NOT NULL,
    delay_op    text,
    delay_until timestamptz,
    payload     text
);
