"""The offline audit. It needs no network, secret key or patient data, and writes nothing.

`verify.audit` lists the seven checks and runs them. `bundle` copies the evidence out of a home,
and `report` explains a result to someone who is not a cryptographer.
"""
