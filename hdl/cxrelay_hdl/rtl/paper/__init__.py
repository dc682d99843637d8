"""Two ideas from "An efficient hardware architecture based on an ensemble of deep learning models
for COVID-19 prediction", as small designs of their own: its PE, and its schedules for a tile."""
