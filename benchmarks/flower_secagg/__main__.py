import argparse

from benchmarks import flower_secagg

parser = argparse.ArgumentParser(description=flower_secagg.__doc__)
parser.add_argument("--parameters", type=int, default=11_200_000)
parser.add_argument("--sites", type=int, default=3)
parser.add_argument("--rounds", type=int, default=2)
for seconds in flower_secagg.round_seconds(**vars(parser.parse_args())):
    print(f"{seconds:.2f} s")
