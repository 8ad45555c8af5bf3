version: v2
lint:
  use:
    - STANDARD
  except:
    # Google's AIPs return the resource itself (131-135), and give a nested state no prefix (216).
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
    - ENUM_VALUE_PREFIX
