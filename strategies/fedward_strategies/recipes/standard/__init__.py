"""A timm backbone with a dropout head, trained by weighted FedAvg."""
