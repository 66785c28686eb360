"""The rules for each data library, loaded once the job has imported it."""
