"""`checkpoint.pt`: tensors and plain values only, so that loading it runs no code."""

import io
import pickle
import zipfile
from typing import Any

import torch

from wdro_bench.errors import RunError
from wdro_bench.files import replace_file
from wdro_bench.records import FORMAT, FORMATS, Run
from wdro_bench.runs.folder import RunFolder


def save_checkpoint(folder: RunFolder, run_id: str, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "id": run_id} | content, buffer)
    replace_file(folder.checkpoint, buffer.getvalue())


def load_checkpoint(folder: RunFolder, run_id: str) -> dict[str, Any]:
    path = folder.checkpoint
    try:
        # torch.load skips the checksums, and would take a flipped bit for a weight.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile("its checksum is wrong")
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise RunError(
            f"{path} is missing. Restore it, or delete the run's folder to train it again."
        ) from None
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise RunError(
            f"{path} is damaged ({cause}). Restore it, or delete its folder to train it again."
        ) from error
    if not isinstance(content, dict) or content.get("id") != run_id:
        raise RunError(f"{path} belongs to another run. Put the right checkpoint there.")
    if content["format"] not in FORMATS:
        raise RunError(f"{path} has format {content['format']}: upgrade wdro-bench")
    return content


def is_checkpoint_of(saved: dict[str, Any], record: Run) -> bool:
    """The same run may also have been saved earlier, or trained apart on another machine."""
    inside = Run.model_validate(saved["run"])
    return (inside.step, inside.clean) == (record.step, record.clean)
