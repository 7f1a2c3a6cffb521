import pytest
from harness import Lab, wait_for
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
