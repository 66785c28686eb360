"""The example bank with five more departments, which only the benchmarks run."""

from downriver.example.pipelines import bank_pipelines


def whole_bank():
    return bank_pipelines(whole=True)
