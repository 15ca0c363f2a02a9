import tempfile
import zipfile
from pathlib import Path

import pooch

TIMEOUT = 30  # Seconds without a byte.


def download_folder(url: str, target: Path) -> None:
    """Fetches a zip archive that holds a folder named as `target`, which appears only when whole.

    The publishers give no checksums, so the archive's own CRCs stand in for them.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
            archive = Path(scratch, "archive.zip")
            pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT)(url, str(archive), None)
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(scratch)
            Path(scratch, target.name).rename(target)
    except (OSError, zipfile.BadZipFile) as error:
        if not target.is_dir():  # Otherwise another process finished first.
            raise FileNotFoundError(f"Downloading {url} failed ({error})") from error
