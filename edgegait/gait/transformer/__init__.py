"""M-GaitFormer (Delgado-Santos et al., 2023). docs/gaitformer.md lists what the paper leaves open, and our choices."""
