import graphlib

import grimp


def test_no_module_imports_itself_through_others():
    """import-linter orders the packages. This covers the modules within each, and imports in functions."""
    graph = grimp.build_graph("tilewright", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)  # or CycleError
