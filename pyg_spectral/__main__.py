from pyg_spectral.cli import as_program

if __name__ == "__main__":
    raise SystemExit(as_program())
