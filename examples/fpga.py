"""A classifier with an abstain bit for an FPGA, with its LUTs and latency.

Needs a C++ compiler, Icarus Verilog and the `verilog` extra. Writes into the working directory.
The table is the Wine data of Forina et al., as scikit-learn ships it.
"""

from sklearn.datasets import load_wine

import demur

load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)

run = demur.train("wine.csv", "target", "wine", hidden=(16, 8), force=True)
run.distill(abstain_rate=0.1).export(to="hls4ml,verilog", clock_period=5)

for export in run.metrics["exports"].values():
    print(
        f"wine/{export['path']}: {export['runtime']} equals the reference on {export['rows']} rows"
    )
    assert export["largest_error"] == 0
logic = run.metrics["fpga"]
print(f"{logic['luts']:,} LUTs, of which the classifier takes {logic['classifier_luts']:,}")
print(f"{logic['latency_cycles']} cycles. Method: {logic['method']}")
