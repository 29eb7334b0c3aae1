"""Headless Firefox. Debian has no geckodriver, so Selenium's commands go straight to Firefox's Marionette port."""

import json
import socket

from selenium import webdriver
from selenium.webdriver.remote.command import Command

from .browser import Reader, program
from .ports import free_port
from .process import Process

COMMANDS = {
    Command.NEW_SESSION: "NewSession", Command.QUIT: "DeleteSession", Command.GET: "Navigate", Command.GO_BACK: "Back",
    Command.GET_CURRENT_URL: "GetCurrentURL", Command.W3C_EXECUTE_SCRIPT: "ExecuteScript",
    Command.FIND_ELEMENTS: "FindElements", Command.FIND_CHILD_ELEMENT: "FindElement",
    Command.FIND_CHILD_ELEMENTS: "FindElements", Command.CLICK_ELEMENT: "ElementClick",
    Command.CLEAR_ELEMENT: "ElementClear", Command.SEND_KEYS_TO_ELEMENT: "ElementSendKeys",
    Command.GET_ELEMENT_TEXT: "GetElementText", Command.GET_ELEMENT_PROPERTY: "GetElementProperty",
    Command.GET_ELEMENT_ATTRIBUTE: "GetElementAttribute", Command.GET_ELEMENT_TAG_NAME: "GetElementTagName",
    Command.IS_ELEMENT_SELECTED: "IsElementSelected", Command.IS_ELEMENT_ENABLED: "IsElementEnabled",
    Command.W3C_ACTIONS: "PerformActions", Command.SET_WINDOW_RECT: "SetWindowRect",
    Command.SCREENSHOT: "TakeScreenshot",
}

# Marionette itself turns off updates, telemetry and the like. With no names resolved, nothing else gets out.
PREFERENCES = {
    "network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False, "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False, "browser.region.network.url": "", "fission.autostart": False,
}


class Marionette:
    """Each message is its length, a colon and JSON."""

    def __init__(self, port):
        with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
            self._stream = connection.makefile("rwb")
        self._read()  # its greeting

    def _read(self):
        length = b""
        while not length.endswith(b":"):
            byte = self._stream.read(1)
            assert byte, "Firefox has hung up"
            length += byte
        return json.loads(self._stream.read(int(length[:-1])))

    def execute(self, command, parameters):
        if command == Command.NEW_SESSION:
            parameters = {"acceptInsecureCerts": True}
        elif command in (Command.FIND_CHILD_ELEMENT, Command.FIND_CHILD_ELEMENTS):
            parameters["element"] = parameters["id"]
        message = json.dumps([0, 1, f"WebDriver:{COMMANDS[command]}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        if error:
            return {"status": 500, "value": json.dumps({"value": error})}
        return result if isinstance(result, dict) and "value" in result else {"value": result}

    def close(self):
        self._stream.close()


class FirefoxProcess(Process):
    def __init__(self, folder):
        port = free_port()
        (folder / "user.js").write_text("".join(f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
                                                for name, value in (PREFERENCES | {"marionette.port": port}).items()))
        command = [program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", folder]
        super().__init__(folder, command, port, {"HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"})


class Firefox(Reader, webdriver.Remote):
    def __init__(self, process):
        super().__init__(Marionette(process.port), options=webdriver.FirefoxOptions(), file_detector=None)
        self.file_detector = webdriver.remote.file_detector.UselessFileDetector()
        self.set_window_rect(width=1280, height=1000)
