import pytest
from harness import Lab, wait_for


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    wait_for(lambda: not lab.leftovers())


@pytest.fixture(scope="session")
def register():
    """Puts a module and its entry points on a lab's path, as an installed package has them."""

    def register(lab, source, **groups):
        site = lab.folder / "site"
        (info := site / "theirs-1.dist-info").mkdir(parents=True)
        (site / "theirs.py").write_text(source)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            "".join(
                f"[specconform.{group}]\n" + "".join(f"{name} = theirs:{value}\n" for name, value in entries.items())
                for group, entries in groups.items()
            )
        )
        lab.env["PYTHONPATH"] += f":{site}"

    return register
