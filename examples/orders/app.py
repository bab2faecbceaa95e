"""The saga behind a web handler. In this folder:

uvicorn app:app
curl -X PUT localhost:8000/orders/1 --json '{"customer":"c1","product":"kettle","quantity":1,"country":"KR"}'
"""

from saga import order
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from headway import RunFailed, UsageError


async def place_order(request):
    try:
        # With the order's id as the run's key, a request that is sent twice places one order.
        run = await order.arun(await request.json(), run_key=request.path_params["id"])
    except RunFailed as failed:
        status = 409 if failed.run.status == "REJECTED" else 503
        return JSONResponse({"error": failed.run.error}, status)
    except UsageError as error:
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse(run.output, 201)


app = Starlette(routes=[Route("/orders/{id}", place_order, methods=["PUT"])])
