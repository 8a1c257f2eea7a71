from fedward_strategies.nn.task import TENSOR_TASKS
from fedward_strategies.statistics.task import MULTI_LABEL, SINGLE_LABEL


def task_for(multi_label):
    return MULTI_LABEL if multi_label else SINGLE_LABEL


def tensor_task_for(multi_label):
    return TENSOR_TASKS[task_for(multi_label)]
