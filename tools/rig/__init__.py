"""What the tests and the benchmark share: peers, guests, and a reader of traces."""
import pathlib

ROOT = pathlib.Path(__file__).resolve().parents[2]
