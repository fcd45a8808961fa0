CREATE TABLE orders (
  customer text,
  id text COLLATE "C",
  placed bytea NOT NULL,  -- The Order as it was placed, which never changes.
  cancelled boolean NOT NULL DEFAULT false,
  PRIMARY KEY (customer, id)
);

CREATE TABLE stock (
  sku text PRIMARY KEY,
  available bigint NOT NULL
);

-- The products of catalog.cc.
INSERT INTO stock VALUES ('kettle', 3);
INSERT INTO stock SELECT 'tea-' || n, 1000000000 FROM generate_series(1, 1000) AS n;
