import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(not torch.version.cuda, reason="the pretend device needs PyTorch's CUDA build")
def test_the_gpu_path_on_a_pretend_device():
    cases = Path(__file__).with_name("on_pretend_device.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases],
        capture_output=True,
        text=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "FEDWARD_DEVICE": "auto"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
