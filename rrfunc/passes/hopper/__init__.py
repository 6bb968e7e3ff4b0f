"""What the tensor cores of sm_90a add to the pipeline."""
