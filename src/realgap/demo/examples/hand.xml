<mujoco model="hand">
  <!-- Four fingers of three small servos each, around a palm 10 cm wide that faces up. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 -1 0" armature="0.002" damping="0.08" frictionloss="0.01"/>
    <geom type="capsule" size="0.009" mass="0.02" friction="0.8" rgba="0.85 0.85 0.8 1"/>
    <position kp="2" forcerange="-0.3 0.3" inheritrange="1"/>
    <default class="swing">
      <joint axis="0 0 1" range="-0.9 0.9"/>
      <geom fromto="0 0 0 0.02 0 0" contype="0" conaffinity="0"/>
    </default>
    <default class="knuckle">
      <joint range="0 2"/>
      <geom fromto="0 0 0 0.05 0 0"/>
    </default>
    <default class="tip">
      <joint range="0 2.2"/>
      <geom fromto="0 0 0 0.04 0 0" rgba="0.2 0.2 0.2 1"/>
    </default>
  </default>
  <worldbody>
    <body name="palm" pos="0 0 0.1">
      <geom type="box" size="0.05 0.05 0.006" pos="0 0 0.008" mass="0.2" friction="0.3"/>
      <body name="front_root" pos="0.05 0 0" euler="0 0 0" childclass="swing">
        <joint name="front_swing"/>
        <geom/>
        <body name="front_middle" pos="0.02 0 0" childclass="knuckle">
          <joint name="front_knuckle"/>
          <geom/>
          <body name="front_tip" pos="0.05 0 0" childclass="tip">
            <joint name="front_curl"/>
            <geom/>
          </body>
        </body>
      </body>
      <body name="left_root" pos="0 0.05 0" euler="0 0 1.5708" childclass="swing">
        <joint name="left_swing"/>
        <geom/>
        <body name="left_middle" pos="0.02 0 0" childclass="knuckle">
          <joint name="left_knuckle"/>
          <geom/>
          <body name="left_tip" pos="0.05 0 0" childclass="tip">
            <joint name="left_curl"/>
            <geom/>
          </body>
        </body>
      </body>
      <body name="back_root" pos="-0.05 0 0" euler="0 0 3.1416" childclass="swing">
        <joint name="back_swing"/>
        <geom/>
        <body name="back_middle" pos="0.02 0 0" childclass="knuckle">
          <joint name="back_knuckle"/>
          <geom/>
          <body name="back_tip" pos="0.05 0 0" childclass="tip">
            <joint name="back_curl"/>
            <geom/>
          </body>
        </body>
      </body>
      <body name="right_root" pos="0 -0.05 0" euler="0 0 -1.5708" childclass="swing">
        <joint name="right_swing"/>
        <geom/>
        <body name="right_middle" pos="0.02 0 0" childclass="knuckle">
          <joint name="right_knuckle"/>
          <geom/>
          <body name="right_tip" pos="0.05 0 0" childclass="tip">
            <joint name="right_curl"/>
            <geom/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <exclude body1="palm" body2="front_middle"/>
    <exclude body1="palm" body2="left_middle"/>
    <exclude body1="palm" body2="back_middle"/>
    <exclude body1="palm" body2="right_middle"/>
  </contact>
  <actuator>
    <position joint="front_swing"/>
    <position joint="front_knuckle"/>
    <position joint="front_curl"/>
    <position joint="left_swing"/>
    <position joint="left_knuckle"/>
    <position joint="left_curl"/>
    <position joint="back_swing"/>
    <position joint="back_knuckle"/>
    <position joint="back_curl"/>
    <position joint="right_swing"/>
    <position joint="right_knuckle"/>
    <position joint="right_curl"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 1.3 1.6  0 1.3 1.6  0 1.3 1.6  0 1.3 1.6"/>
  </keyframe>
</mujoco>
