import subprocess
import sys

from tests.support import ROOT


def test_an_installed_wheel_finds_its_configs_from_another_folder(tmp_path):
    install = "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, ROOT
    subprocess.run([sys.executable, *install], check=True)
    assert not (tmp_path / "configs").exists()
    program = (
        "from pretrain_jax import config; print(config.FOLDER, config.get_config('bert').recipe)"
    )
    out = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert out == f"{tmp_path / 'pretrain_jax' / 'configs'} bert\n"
