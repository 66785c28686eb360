"""The query logs of PostgreSQL, MySQL and MariaDB."""
