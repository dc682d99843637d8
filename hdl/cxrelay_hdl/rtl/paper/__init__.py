"""A paper's processing element (PE) and tile schedules, as small designs apart from the core.

The paper is "An efficient hardware architecture based on an ensemble of deep learning models for
COVID-19 prediction".
"""
