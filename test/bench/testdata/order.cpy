       01  ORDER-RECORD.
           05  STAMP     PIC X(48).
           05  ACCOUNT   PIC X(16).
           05  QUANTITY  PIC 9(4) COMP.
           05  PRICE     PIC S9(9) COMP-3.
           05  CURRENCY  PIC X(3).
           05  NOTE      PIC X(60).
