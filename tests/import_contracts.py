"""A contract for import-linter. Its own `acyclic_siblings` misses a circle through `__init__`."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output


class NoCircles(Contract):
    """No modules under `packages` import each other in a circle."""

    packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        modules = {
            module
            for package in self.packages
            for module in (package, *graph.find_descendants(package))
        }
        imports = {name: graph.find_modules_directly_imported_by(name) for name in sorted(modules)}
        circles = []
        while circle := _a_circle(imports):
            circles.append(circle)
            imports[circle[0]].remove(circle[1])
        return ContractCheck(kept=not circles, metadata={"circles": circles})

    def render_broken_contract(self, check):
        for circle in check.metadata["circles"]:
            output.print_error(" -> ".join(circle), bold=False)


def _a_circle(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None
