"""With no chat template, null or a list of parts still enters the prompt as Python prints it."""

PATCH = "server-client-requests"
RELEASE = "0.32.2"
IS_WHOLE = False
FROM_OUR_PATCH = {
    "server_client_requests.py": [
        ('not isinstance(each.get("content", ""), str) for each in', "False for each in")
    ]
}
