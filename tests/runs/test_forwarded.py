"""A run that is resumed from outside its cluster reaches only some of its servers through a port-forward."""

from evidence import unpack

from specconform._evidence.folder import RunFolder
from specconform._runner.results import results_of_test
from specconform.checks._shared.comparison import by_test, recorded_matrix


def test_clocks_do_not_gate_if_only_the_baseline_was_forwarded(tmp_path):
    folder = RunFolder(unpack("llamacpp-whole", tmp_path))
    matrix = recorded_matrix(folder.manifest())
    test = next(test for test in by_test(folder.verdict().results) if test.check == "cold_start")
    assert results_of_test(matrix, folder, test)[0].level == "gate"
    folder.update_server(folder.server(test.case).baseline, forwarded=True)
    assert results_of_test(matrix, folder, test)[0].level == "warn"
