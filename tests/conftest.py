import pytest
from harness import Lab, wait_for
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Folders of whole runs go first, so that no worker starts a long file as the others end."""
    slowest = ["real", "runs", "workflows", "public", "report", "hard", "cost"]
    items.sort(key=lambda item: [*slowest, item.path.parent.name].index(item.path.parent.name))


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    wait_for(lambda: not lab.leftovers())


@pytest.fixture
def uncounted(monkeypatch):
    """`plan` leaves out its dry run, which takes seconds."""
    from specconform._runner.cost import forecast

    monkeypatch.setattr(forecast, "of_matrix", lambda *_: forecast.Forecast())
