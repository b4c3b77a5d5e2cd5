import pytest
from helpers import dfunnel, faces, save, save_landmarks
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def drawn():
    return faces(64)


@pytest.fixture(scope="session")
def folder(tmp_path_factory, drawn):
    return save(tmp_path_factory.mktemp("faces") / "images", drawn)


@pytest.fixture(scope="session")
def truth(folder, drawn):
    return save_landmarks(folder.parent / "landmarks.csv", drawn)


@pytest.fixture(scope="session")
def run(folder):
    dfunnel("congeal", folder, "-o", folder.parent / "run")
    return folder.parent / "run"


@pytest.fixture(scope="session")
def model(folder, truth):
    dfunnel("ftsm", "train", folder, "--landmarks", truth, "-o", folder.parent / "model")
    return folder.parent / "model"


@pytest.fixture
def few(tmp_path, drawn):
    return save(tmp_path / "few", drawn[:8])
