import tempfile
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from pyg_spectral.progress import progress

TIMEOUT = 30  # Seconds without a byte.
_MEGABYTE = 10**6


def download_folder(url: str, target: Path) -> None:
    """Fetches a zip archive that holds a folder named as `target`, which appears only when whole.

    The publishers give no checksums, so the archive's own CRCs stand in for them.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
            archive = Path(scratch, "archive.zip")
            with urlopen(url, timeout=TIMEOUT) as response, archive.open("wb") as file:
                size = response.length and -(-response.length // _MEGABYTE)
                chunks = iter(lambda: response.read(_MEGABYTE), b"")
                file.writelines(progress(chunks, f"Downloading {target.name}", size, unit="MB"))
            with zipfile.ZipFile(archive) as contents:
                for name in progress(contents.namelist(), f"Unpacking {target.name}", unit="file"):
                    contents.extract(name, scratch)
            Path(scratch, target.name).rename(target)
    except (OSError, HTTPException, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, HTTPError):
            error.close()
        if not target.is_dir():  # Otherwise another process finished first.
            raise FileNotFoundError(f"Downloading {url} to {target} failed ({error})") from error
