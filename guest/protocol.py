"""Every message between the guest and the host. A test checks that the host has the same sets."""

from typing import Literal

GuestTag = Literal[b"ready", b"call", b"query", b"cancel", b"done", b"shared", b"bytecode"]
HostTag = Literal[
    b"run", b"share", b"preload", b"compile", b"ok", b"error", b"refused", b"recorded", b"ended"
]
Query = Literal[
    "discovered_servers",
    "list_servers",
    "loaded_servers",
    "resolve_server",
    "describe_server",
    "list_tools",
    "list_resources",
    "list_resource_templates",
    "read_resource",
    "tool_docs",
    "input_schema",
    "tool_help",
    "search",
    "shape",
    "display",
    "deliver",
    "last_output",
    "install",
    "audit_log",
    "history",
    "projects_read",
    "create_plan",
    "plan",
    "plans",
    "jobs",
    "cancel_job",
    "undo",
    "workflows",
    "propose_workflow",
    "run_workflow",
    "workflow_result",
    "manual",
    "reset",
]
DeliveryStep = Literal["begin", "append", "finish", "abandon", "read"]
PlanAction = Literal["describe", "close", "review", "writes", "drop", "prepare", "send_next"]
PlanStep = Literal["completed", "failed", "finished"]
