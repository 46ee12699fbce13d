"""A classifier with an abstain bit for an FPGA that has 3,000 LUTs to spare.

Needs a C++ compiler, Icarus Verilog and the `verilog` extra. Writes into the working directory.
The table is the Wine data of Forina et al., as scikit-learn ships it.
"""

from sklearn.datasets import load_wine

import demur

load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)

run = demur.build("wine.csv", "target", "wine", to="hls4ml,verilog", max_luts=3000, force=True)

for export in run.metrics["exports"].values():
    print(
        f"wine/{export['path']}: {export['runtime']} equals the reference on {export['rows']} rows"
    )
    assert export["largest_error"] == 0
logic = run.metrics["fpga"]
assert logic["luts"] <= 3000
print(f"{logic['luts']:,} LUTs, of which the classifier takes {logic['classifier_luts']:,}")
print(f"{logic['latency_cycles']} cycles. Method: {logic['method']}")
