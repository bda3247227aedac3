"""JAX, with the data on its device."""

import jax
from jax_twin import JaxTwin
from meters import timer
from timing import workload_named


def step(name: str, whole_loop: bool):
    workload = workload_named(name)
    twin, (x, y) = JaxTwin(workload.model()), jax.device_put(workload.data())
    workload.check_twin(sum(each.size for each in jax.tree.leaves(twin.state[0])))
    fit = twin.fit_in_one_loop if whole_loop else twin.fit
    return timer(lambda steps: fit(x, y, workload.batch, steps))
