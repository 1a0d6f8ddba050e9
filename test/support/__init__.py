"""What the tests share, and the benchmark borrows: peers, guests, and a reader of traces."""
import pathlib

ROOT = pathlib.Path(__file__).resolve().parents[2]
