-- Every loan, just as the warehouse has it.
FROM core.loans
