"""The database: one protocol, two back ends, and the SQL that both run."""
