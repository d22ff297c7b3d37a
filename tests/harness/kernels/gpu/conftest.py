import pytest


@pytest.fixture(autouse=True)
def quick_interpreter(monkeypatch):
    """Triton's interpreter sets its language up again at every call inside a kernel. Once a launch halves its time."""
    interpreter = pytest.importorskip("triton.runtime.interpreter", reason="Triton is not installed")
    set_up, launch, modules = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def set_up_once(function):
        if function.__module__ not in modules:
            modules[function.__module__] = set_up(function)
        return modules[function.__module__]

    monkeypatch.setattr(interpreter, "_patch_lang", set_up_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", lambda *a, **k: modules.clear() or launch(*a, **k))
