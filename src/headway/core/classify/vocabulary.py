"""What providers and tools say when they fail. Facts only: `judgement` applies them.

Patterns see lower-case text. Every gap in them is bounded, so that matching takes linear time.
"""
# ruff: noqa: E501  (a pattern cannot be wrapped)

from __future__ import annotations

from typing import NamedTuple

from headway.core.failures import FailureKind as Kind


def _by_word(words_by_kind: dict[Kind, str]) -> dict[str, Kind]:
    return {word: kind for kind, words in words_by_kind.items() for word in words.split()}


# Any other 4xx is an invalid request, and any other 5xx a server error.
STATUSES = {
    401: Kind.AUTH,
    402: Kind.QUOTA,
    403: Kind.AUTH,
    404: Kind.NOT_FOUND,
    407: Kind.AUTH,
    408: Kind.TIMEOUT,
    409: Kind.SERVER_ERROR,  # Model APIs mean a lock that timed out; "already exists" is caught by wording.
    410: Kind.NOT_FOUND,
    413: Kind.CONTEXT_LENGTH,
    423: Kind.OVERLOADED,
    425: Kind.OVERLOADED,
    429: Kind.RATE_LIMIT,
    451: Kind.CONTENT_POLICY,
    498: Kind.OVERLOADED,  # Groq's flex tier is full.
    499: Kind.TIMEOUT,
    501: Kind.INVALID_REQUEST,
    503: Kind.OVERLOADED,
    504: Kind.TIMEOUT,
    505: Kind.INVALID_REQUEST,
    511: Kind.AUTH,
    522: Kind.TIMEOUT,
    524: Kind.TIMEOUT,
    529: Kind.OVERLOADED,
}

# Codes and names are compared without case or underscores. These settle the matter, whatever the status.
EXACT_CODES = _by_word({
    Kind.QUOTA: """insufficientquota billinghardlimitreached billingnotactive billingerror insufficientcredits
        insufficientbalance insufficientuserquota usagelimitreached usagelimitexceeded usagenotincluded
        creditbalanceexhausted enforcedspendlimitreached organizationspendlimitexceeded
        projectspendlimitexceeded organizationusagelimitexceeded budgetexceeded budgetexceedederror
        blockedapiaccess dailylimitexceeded billingdisabled insufficientfunds exceededcurrentquotaerror arrearage""",
    Kind.CONTEXT_LENGTH: """contextlengthexceeded contextwindowexceeded contextwindowexceedederror
        exceedcontextsizeerror requesttoolarge stringabovemaxlength modelcontextwindowexceeded
        tokenslimitreached modelmaxprompttokensexceeded contextoverflowerror""",
    Kind.CONTENT_POLICY: """contentfilter contentpolicyviolation contentpolicyviolationerror contentfiltered
        responsibleaipolicyviolation moderationblocked imagecontentpolicyviolation prohibitedcontent
        contentfilterfinishreasonerror guardrailintervened blockedpromptexception datainspectionfailed
        cyberpolicy biopolicy safety refusal recitation blocklist spii imagesafety""",
    Kind.AUTH: """invalidapikey apikeyinvalid apikeyexpired accountdeactivated invalidorganization
        unsupportedcountryregionterritory ipnotauthorized expiredtoken expiredtokenexception tokenexpired
        unrecognizedclientexception invalidsignatureexception signaturedoesnotmatch invalidclienttokenid
        invalidaccesskeyid incompletesignature nocredentialserror partialcredentialserror invalidgrant
        defaultcredentialserror tokenretrievalerror unauthorizedssotokenerror refreshtokenreused""",
    Kind.NOT_FOUND: """modelnotfound deploymentnotfound modeldecommissioned modeldeprecated unknownmodel
        invalidmodel nosuchkey nosuchbucket""",
    Kind.OVERLOADED: """overloadederror engineoverloaded serverisoverloaded serveroverloaded capacityexceeded
        servicetiercapacityexceeded modelnotreadyexception nocapacity engineoverloadederror
        modelcapacityexhausted insufficientsystemresource""",
    Kind.TIMEOUT: "modeltimeoutexception requesttimeoutexception",
    Kind.SERVER_ERROR: "modelstreamerrorexception",
})  # fmt: skip

# These say as much as a status does, and wording may narrow them in the same way.
BROAD_CODES = _by_word({
    Kind.RATE_LIMIT: """ratelimiterror ratelimitexceeded ratelimited ratelimitreached slowdown
        resourceexhausted toomanyrequests toomanyrequestsexception throttling throttlingexception
        throttledexception requestlimitexceeded requestthrottled provisionedthroughputexceededexception
        userratelimitexceeded""",
    Kind.OVERLOADED: """unavailable unavailableerror serviceunavailable serviceunavailableerror
        serviceunavailableexception""",
    Kind.SERVER_ERROR: """servererror internal internalerror internalfailure internalservererror aborted
        internalserverexception badgateway badgatewayerror modelerrorexception""",
    Kind.TIMEOUT: "deadlineexceeded requesttimeout timeout timeouterror gatewaytimeout gatewaytimeouterror",
    Kind.QUOTA: "paymentrequired paymentrequirederror servicequotaexceededexception quotaexceeded",
    Kind.AUTH: """authenticationerror authenticationfailed permissiondenied permissiondeniederror unauthorized
        unauthenticated accessdenied accessdeniedexception forbidden""",
    Kind.NOT_FOUND: "notfound notfounderror resourcenotfoundexception",
    Kind.CONTEXT_LENGTH: "contenttoolargeerror requesttoolargeerror",
    Kind.INVALID_REQUEST: """invalidrequest invalidrequesterror invalidargument failedprecondition badrequest
        badrequesterror validationexception unprocessableentityerror invalidprompt notsupportederror
        conditionalcheckfailedexception""",
})  # fmt: skip

# A status gives way to a broad code of these kinds: AWS throttles with a 400, and Google with a 403.
CODE_OUTRANKS = {
    Kind.INVALID_REQUEST: {Kind.RATE_LIMIT, Kind.QUOTA, Kind.AUTH, Kind.NOT_FOUND, Kind.CONTEXT_LENGTH},
    Kind.AUTH: {Kind.RATE_LIMIT, Kind.QUOTA},
    Kind.RATE_LIMIT: {Kind.QUOTA},
    Kind.SERVER_ERROR: {Kind.RATE_LIMIT, Kind.QUOTA, Kind.OVERLOADED, Kind.TIMEOUT},
}

# Exception classes, met as objects or in a traceback. The most derived name that is here decides.
EXCEPTIONS = _by_word({
    Kind.TIMEOUT: """TimeoutError Timeout timeout APITimeoutError TimeoutException TimeoutExpired ReadTimeout
        WriteTimeout ConnectTimeout PoolTimeout ReadTimeoutError ConnectTimeoutError ServerTimeoutError
        SocketTimeoutError ConnectionTimeoutError DeadlineExceeded""",
    Kind.NETWORK: """ConnectionError ConnectionResetError ConnectionRefusedError ConnectionAbortedError
        BrokenPipeError gaierror herror APIConnectionError NetworkError ConnectError ReadError WriteError
        RemoteProtocolError ProxyError ProtocolError ChunkedEncodingError ContentDecodingError DecodingError
        IncompleteRead IncompleteReadError RemoteDisconnected BadStatusLine NewConnectionError
        NameResolutionError ClientConnectionError ClientConnectorError ClientConnectorDNSError ClientOSError
        ClientPayloadError ServerDisconnectedError EndpointConnectionError ConnectionClosedError
        ResponseStreamingError SSLError SSLEOFError""",
    Kind.AUTH: "SSLCertVerificationError ClientConnectorCertificateError",
    Kind.INVALID_REQUEST: """UnsupportedProtocol InvalidURL MissingSchema InvalidSchema InvalidHeader
        LocalProtocolError TooManyRedirects ParamValidationError NoRegionError LengthFinishReasonError""",
})  # fmt: skip

# No connection was made, so nothing can have been acted on.
NEVER_SENT = frozenset(
    """ConnectionRefusedError gaierror ConnectError ConnectTimeout ConnectTimeoutError PoolTimeout
    NewConnectionError NameResolutionError ClientConnectorError ClientConnectorDNSError
    EndpointConnectionError CircuitOpenError""".split()  # noqa: SIM905
)

# Their text quotes the program's own names and data, so it says nothing about any service.
BUGS = frozenset(
    """KeyError IndexError AttributeError NameError UnboundLocalError TypeError AssertionError SyntaxError
    IndentationError ZeroDivisionError OverflowError RecursionError ImportError ModuleNotFoundError
    NotImplementedError JSONDecodeError UnicodeDecodeError UnicodeEncodeError FileNotFoundError
    FileExistsError IsADirectoryError NotADirectoryError""".split()  # noqa: SIM905
)

# sysexits.h and the shell. 75 (try again) is not here.
EXIT_CODES = {
    **dict.fromkeys((64, 65, 69, 70, 71, 73, 74, 76, 78, 126), Kind.INVALID_REQUEST),
    **dict.fromkeys((66, 67, 68, 72, 127), Kind.NOT_FOUND),
    77: Kind.AUTH,
}


class Wording(NamedTuple):
    kind: Kind
    narrows: frozenset[Kind | None]
    """What the status or broad code must have said for this to count. None: there was neither."""
    patterns: str
    """Regular expressions, one a line."""


_ALONE: frozenset[Kind | None] = frozenset({None})
_SERVER = _ALONE | {Kind.SERVER_ERROR, Kind.OVERLOADED}
_REFUSAL = _ALONE | {Kind.INVALID_REQUEST, Kind.AUTH, Kind.NOT_FOUND}
_ANY = _SERVER | _REFUSAL | {Kind.RATE_LIMIT, Kind.CONTEXT_LENGTH, Kind.QUOTA}

# The first row that matches decides.
WORDINGS = (
    # A limit that no short wait will lift, whatever delay comes with it.
    Wording(Kind.QUOTA, _ANY - {Kind.INVALID_REQUEST}, r"""
        (?:tokens?|requests?|models|calls|queries)[ _-]?per[ _-]?(?:day|month|week)
        per[ _-]?day[ _-]?per|\((?:tpd|rpd)\)|per 86400s|byday\b
        \b(?:daily|weekly|monthly) (?:\w{1,12} ){0,2}(?:limit|quota|allowance|cap)\b
        \b(?:api )?calls / month|quota will reset after \d{1,4}h|\((?:asd|ipd)\)
    """),
    Wording(Kind.QUOTA, frozenset({Kind.RATE_LIMIT}), r"""
        \b(?:limit|quota_?value|quota_limit_value)["']?:? ["']?0(?!\.?\d)
    """),
    Wording(Kind.CONTEXT_LENGTH, _ANY, r"""
        request too large|prompt (?:is )?too (?:long|large)|input (?:is )?too (?:long|large)
        maximum (?:context|prompt|model|input|sequence) (?:length|size|window)|max_model_len
        (?:exceed|longer than|larger than|greater than|too (?:large|long) for).{0,60}context[ _](?:length|window|size|limit)
        context[ _](?:length|window|size|limit).{0,30}(?:exceeded|overflow|is full|too small)
        ran out of room in the model|exceeds? (?:the )?(?:available )?context\b
        input token count.{0,40}exceeds|too many (?:input tokens|total text bytes)|input tokens exceed
        reduce the length of (?:the|your) (?:messages|prompt|input)|conversation (?:is )?too long
        request (?:entity|body|payload) (?:is )?too large|payload too large|payload size exceeds
        `?inputs`? tokens \+ `?max_new_tokens|exceeded model token limit
        context (?:limit reached|too large)|configured context size|range of input length
        (?:prompt|input) (?:token count|length|size).{0,30}(?:exceeds|is larger)|maximum allowed input length
        max \d{1,12} tokens per request|maximum (?:allowed )?(?:request|number of input) (?:size|bytes|tokens)
    """),
    # Only as a refusal: with a 429 the same words are a rate limit.
    Wording(Kind.CONTEXT_LENGTH, frozenset({Kind.INVALID_REQUEST}), r"""
        too many tokens|token limit exceeded|exceeds? (?:the )?token limit|string too long
        context (?:window|length|size) (?:is|of) (?:only )?\d
    """),
    # A limit that passes. It comes before the next row, as its message often mentions quotas and billing.
    Wording(Kind.RATE_LIMIT, _ALONE | {Kind.RATE_LIMIT, Kind.AUTH, Kind.QUOTA}, r"""
        (?:tokens?|requests?|models|queries|calls)[ _-]?per[ _-]?(?:min|sec|hour)|per[ _-]?minute|\((?:tpm|rpm)\)
        secondary rate limit|api rate limit exceeded|\(e\.g\. check quota\)|not your usage limit
        error code: 1015|in_flight_budget|acceleration limit|concurrent (?:requests|connections)
        exceeded (?:the )?(?:token|call) rate limit
        exceeded your current quota(?=.{0,900}(?:retry in \d|retrydelay))
    """),
    Wording(Kind.QUOTA, _ANY, r"""
        exceeded your (?:current|monthly|daily) (?:\w{1,12} )?(?:quota|credits)|credit balance is too low
        insufficient (?:account )?(?:balance|credits?|funds|quota)|(?:more|out of|enough|no) credits
        (?:credits?|balance) (?:are |is |has been |have been )?(?:depleted|exhausted|used up)
        (?:hit|reached|exceeded) (?:your|its|the) (?:[\w'’-]{1,12} ){0,3}(?:usage|spend|spending|billing|session) (?:limit|cap)
        (?:usage|spend|spending|billing|session|hard|key|-hour|credit) (?:limit|cap) (?:has been |was )?(?:reached|exceeded)
        you.{1,3}ve hit your (?:\w{1,12} )?limit|out of (?:extra )?usage|budget has been exceeded
        out of call volume quota|used all (?:available|your) credits|payment required
        billing (?:is not|to be) (?:enabled|active)|enable billing|exhausted your (?:daily )?quota
        spend(?:ing)? (?:limit|cap)\b.{0,20}(?:reached|exceeded|exhausted)|reached your specified .{0,30}limits
        account is not active|extra usage is required|(?:have any|purchase|buy|add) credits\b(?! to unlock)|please recharge
        upgrade to plus|check your plan and billing|(?:balance|credit) is (?:insufficient|not enough)|^\W{0,4}\w{1,12} limit reached \W resets
    """),
    Wording(Kind.CONTENT_POLICY, _REFUSAL | _SERVER, r"""
        content[ _](?:management |filtering |moderation )?polic|usage polic|safety (?:system|filter|polic)
        (?:blocked|filtered|rejected|flagged).{0,40}(?:safety|moderation|content filter|guardrail)
        (?:input|prompt|content|request) was flagged|requires moderation|content exists risk
        block_?reason|inappropriate content|violates? (?:our |the )?(?:\w{1,12} )?(?:guidelines|policies)
    """),
    Wording(Kind.AUTH, _REFUSAL | _SERVER, r"""
        (?:invalid|incorrect|missing|expired|no|wrong) (?:x-)?(?:api[ _-]?key|(?:bearer|access|auth) token|credentials)
        api[ _-]?key.{0,30}(?:not valid|invalid|expired|not set|not found|missing|must be set|required|revoked|leaked)
        (?:token|credentials?|session) (?:has |have |is |was )?(?:been )?(?:expired|revoked)
        authentication (?:failed|fails|required)|failed to authenticate|could not resolve authentication
        please run /login|not logged in|(?:log|sign) ?in again|bad credentials|unable to locate credentials
        permission denied \(publickey|could not read (?:username|password)|invalid username or (?:password|token)
        permission to \S{1,200} denied|host key verification failed|security token.{0,40}(?:invalid|expired)
        (?:organization|account) (?:has been|is|was) (?:disabled|suspended|deactivated|restricted)
        location is not supported|(?:don.t|do not) have access to the model|must be verified
        token could not be refreshed|missing environment variable.{0,40}(?:key|token)
    """),
    # The peer is not who it must be, and will not be on a second try.
    Wording(Kind.AUTH, _ALONE | {Kind.NETWORK}, r"""
        certificate[ _]verif(?:y|ication)[ _]failed|ssl certificate problem|self[ -]signed certificate
        unable to (?:get local issuer|verify the first) certificate|certificate has expired|x509: certificate
    """),
    Wording(Kind.NOT_FOUND, _ALONE | {Kind.INVALID_REQUEST, Kind.SERVER_ERROR}, r"""
        \bmodel\b(?: ?:? ?\S{1,100})? (?:was |is |does )?not (?:found|exist)|no such model|(?:unknown|invalid) model\b(?! (?:out|res|par))
        not a valid model|model identifier is invalid|has been (?:decommissioned|retired)|no endpoints found
        issue with the selected model|repository (?:\S{1,200} )?not found|try pulling it first
        does not appear to be a git repository|couldn.t find remote ref|remote branch \S{1,200} not found
    """),
    Wording(Kind.NOT_FOUND, _ALONE, r"""
        did not match any file|command not found|sh: \d{1,6}: \S{1,200}: not found|can.t open file|manifest: file does not
    """),
    # These last, though no kind describes them.
    Wording(Kind.UNKNOWN, _ALONE | {Kind.SERVER_ERROR}, r"requires more system memory|reached max turns"),
    # A server fault in name only: the same request will fail again.
    Wording(Kind.INVALID_REQUEST, _ALONE | {Kind.SERVER_ERROR}, r"""
        does not support (?:tools|chat|generate|embeddings|images)
        already exists|not a git repository|non-fast-forward|\(fetch first\)|hook declined|merge conflict
        unsupported (?:parameter|value|protocol)|url rejected|malformed url|url using bad
        (?:unknown|unrecognized|unexpected) (?:option|arguments?|flag)\b|the following arguments are required
        not inside a trusted directory|requires --jinja|roles must alternate|streaming is required
        input must be provided
    """),
    Wording(Kind.OVERLOADED, frozenset({Kind.INVALID_REQUEST}), r"""
        (?:model|servers?) (?:is|are) (?:currently )?(?:at capacity|overloaded)|tier capacity exceeded
    """),
    Wording(Kind.OVERLOADED, _SERVER | {Kind.RATE_LIMIT}, r"""
        overloaded|(?:at|over|no|insufficient|out of) capacity|capacity (?:exceeded|constraints|temporarily)
        high (?:demand|load|traffic)|(?:server|service|model) (?:is )?(?:too )?busy|loading model
        model is (?:currently |still )?loading|no slots? (?:is )?available|maximum pending requests
        database is locked|too many (?:connections|clients)|no instances available|not ready to serve
    """),
    Wording(Kind.RATE_LIMIT, _ALONE, r"""
        rate[ -]?limit(?:ed|ing)\b|rate[ -]?limits? (?:\w{1,8} ){0,2}(?:exceeded|reached|hit|error)|rate exceeded
        (?:exceed|exceeded|hit|reached) (?:\S{1,20} ){0,4}rate[ -]?limit|too many (?:requests|tokens, please)
        \bthrottled\b|resource (?:has been )?exhausted|(?:^|error: )rate[ -]?limit\b
    """),
    Wording(Kind.QUOTA, _ALONE | {Kind.AUTH}, r"quota (?:has been |is |was )?(?:exceeded|exhausted)"),
    Wording(Kind.TIMEOUT, _ALONE | {Kind.SERVER_ERROR, Kind.NETWORK}, r"""
        timed[ -]out|\be(?:socket)?timedout\b|deadline exceeded|curl: \(28\)
        (?:gateway|request|read|connect|connection|idle|i/o|headers|handshake|operation|upstream) time-?out\b(?![=:] ?\d)
        timeout (?:was |of \w{1,9} )?(?:exceeded|reached|expired|occurred|after|while|waiting|error)|-second timeout
    """),
    Wording(Kind.SERVER_ERROR, _ALONE | {Kind.OVERLOADED}, r"no healthy upstream|upstream connect error"),
    Wording(Kind.SERVER_ERROR, _ALONE, r"""
        internal server error|bad gateway|server had an error|error occurred while processing your request
    """),
    Wording(Kind.NETWORK, _ALONE, r"""
        connection (?:was )?(?:reset|refused|aborted|closed|error|failed|lost|broken|terminated)|broken pipe
        (?:could not|couldn.t|unable to|failed to|cannot|can.t) (?:connect|resolve (?:host|proxy)|establish)
        name resolution|name or service not known|nodename nor servname|no such host|getaddrinfo
        network (?:is )?(?:unreachable|down|error)|no route to host|socket hang up|fetch failed
        \be(?:connreset|connrefused|connaborted|notfound|ai_again|pipe|hostunreach|netunreach)\b
        (?:stream|server) (?:disconnected|closed|ended)|remote end (?:hung up|closed)|error sending request
        early eof|unexpected[ _](?:eof(?! while (?:parsing|looking))|disconnect)|empty reply from server|incomplete chunked read
        curl:? \(?(?:5|6|7|16|18|35|52|55|56|92)\b|socket connection was closed|premature close
        api error: terminated|gnutls(?: recv error|_handshake)|ssl_error_syscall|transfer closed with|decoding response body
    """),
    Wording(Kind.OVERLOADED, _ALONE, r"(?:service|temporarily|currently) unavailable"),
    Wording(Kind.SERVER_ERROR, _ALONE, r"""
        upstream error|provider returned error|runner.{0,30}(?:terminated|stopped)
    """),
    Wording(Kind.AUTH, _ALONE, r"\bunauthori[sz]ed\b|access (?:is )?denied|not authori[sz]ed"),
)  # fmt: skip

# How a status shows in text. A bare number never counts.
STATUS_MENTIONS = r"""
    \b(?:status|statuscode|status[_ ]code|error[_ ]code|http[_ ]?(?:status|error|code)|api[_ ]?error(?:_status)?|response code)["']?(?: of| is| was)?[ :=(]{1,3}["']?([45]\d\d)(?![\w-]|\.\d)
    \bhttp(?:/[\d.]{1,3})?[ :]{1,2}([45]\d\d)(?![\w-]|\.\d)
    (?:returned error:|(?:client|server) error(?= ')|returned an? |responded with(?: an?)?|(?:rejected|error occurred) \(|"code":|'code':) ?["']?([45]\d\d)(?![\w-]|\.\d)
    \b([45]\d\d)[ :(-]{1,3}(?:client error|server error|bad request|unauthorized|payment required|forbidden|not found|method not allowed|request time-?out|conflict|gone|unprocessable|too many requests|internal server|not implemented|bad gateway|service (?:temporarily )?unavailable|gateway time-?out|overloaded|status code|error responses|[a-z]{3,12}_[a-z]{3,12}\.)
    (?:^|error: )([45]\d\d),? (?:\{|message=|<!doctype|<html)
    \berror ([45]\d\d)(?::|$| \()
"""
