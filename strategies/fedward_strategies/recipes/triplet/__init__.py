"""Pre-training on unlabelled clips by a contrastive loss, then fine-tuning on few labels."""
