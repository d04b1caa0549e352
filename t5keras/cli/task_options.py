"""The flags that name a task and say where its code and data are, shared by the commands."""

import argparse


def add_task_options(parser: argparse.ArgumentParser, split: bool = True) -> None:
    group = parser.add_argument_group("tasks")
    group.add_argument("--task", metavar="NAME", help="a task or a mixture; `t5keras tasks` lists them")
    group.add_argument(
        "--data-dir", metavar="DIR", help="a folder of official release files (default: read from TFDS)"
    )
    if split:
        group.add_argument("--split", metavar="S", help="(default: the validation split)")
    add_import_option(group)


def add_import_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module, or a .py file, that registers tasks of your own; may be repeated",
    )


def apply_task_options(args: argparse.Namespace) -> None:
    """Points the tasks at --data-dir, and registers ours, the installed plug-ins' and those of --import."""
    from t5keras.registry.loading import load_tasks
    from t5keras.sources.data_dir import set_data_dir

    if getattr(args, "data_dir", None) is not None:
        set_data_dir(args.data_dir)
    load_tasks(args.imports)
