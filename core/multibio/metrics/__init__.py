"""Error rates and their confidence intervals, after ISO/IEC 19795-1 and 30107-3."""
