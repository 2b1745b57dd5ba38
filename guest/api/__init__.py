"""What code in the sandbox calls: tools, `runtime`, plans, memory, images and deliveries."""
